//! Leased credentials from Vault's database engine, tried on a real PostgreSQL.

use std::sync::Arc;
use std::time::Instant;

use e2e::kubernetes::cluster::condition;
use e2e::tenant::{SHOP, Tenant};
use e2e::world::World;
use e2e::{Json, Trial, eventually, flux, json, skip_if, trials, wait_until};
use parking_lot::Mutex;

use crate::servers::postgres::Postgres;
use crate::servers::stand_in::{StandIn, reply};
use crate::servers::vault::VAULT;
use crate::support::{Cli, Release, allow, variables, with};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        a_lease_lives_and_ends_with_helm,
        an_old_lease_waits_for_helm_controller,
        a_lease_that_helm_has_left_behind_is_revoked_after_an_outage,
        a_short_login_does_not_shorten_a_lease,
        a_lease_that_cannot_be_stored_is_revoked,
        a_lease_is_renewed_while_its_helm_waits,
        a_lease_outlasts_a_lagging_vault,
        a_batch_token_is_not_renewed,
        the_cli_leaves_the_token_of_a_lease_alive,
    ];
    trials.extend(skip_if(
        flux::missing(),
        trials![a_lease_lives_and_ends_with_the_real_flux],
    ));
    let has_earlier = std::env::var_os(EARLIER_BINARY).is_some();
    trials.extend(skip_if(
        (!has_earlier).then(|| format!("set {EARLIER_BINARY}")),
        trials![a_lease_outlasts_the_upgrade],
    ));
    trials
}

const EARLIER_BINARY: &str = "FLUX_SOPS_EARLIER_BINARY";

/// Half of it is the time that an upgrade has.
const LIFETIME: u64 = 24;

#[derive(Clone, Debug, PartialEq)]
struct Account {
    user: String,
    password: String,
}

impl Account {
    fn of(values: Option<Json>) -> Option<Self> {
        let text = |name: &str| values.as_ref()?["db"][name].as_str().map(str::to_owned);
        Some(Self {
            user: text("user")?,
            password: text("password")?,
        })
    }
}

/// A database role, and a tenant who reaches Vault through a door that watches.
struct Scene {
    world: World,
    tenant: Arc<Tenant>,
    postgres: Arc<Postgres>,
    path: String,
    door: StandIn,
    /// For each revocation, the installed account and the state of the last revision at that
    /// moment.
    at_revocation: Arc<Mutex<Vec<Moment>>>,
    /// The next request whose path has this gets this status, once for each entry.
    faults: Arc<Mutex<Vec<(&'static str, u16)>>>,
}

type Moment = (Option<Account>, Option<String>);

impl Scene {
    fn start(delivery: &'static str, lifetime: &str) -> Self {
        let postgres = Postgres::shared();
        let mut world = World::new(
            e2e::kubernetes::control_plane::ControlPlane::shared(),
            delivery,
            &[],
        );
        let (tenant, at_revocation) = (
            Arc::new(world.tenant()),
            Arc::<Mutex<Vec<Moment>>>::default(),
        );
        let (watched, moments) = (tenant.clone(), at_revocation.clone());
        let faults = Arc::<Mutex<Vec<(&str, u16)>>>::default();
        let planned = faults.clone();
        let door = StandIn::start(move |request| {
            if let Some((_, status)) = planned
                .lock()
                .extract_if(.., |(path, _)| request.uri.path().contains(*path))
                .next()
            {
                return reply(status, json!({"errors": []}));
            }
            if request.uri.path().contains("leases/revoke") {
                moments.lock().push((
                    Account::of(watched.installed_values(SHOP)),
                    watched.revision_states(SHOP).pop(),
                ));
            }
            request.forward(&VAULT.url)
        });
        world.controller.arguments.push(allow(&door.url));
        world.controller.start();
        Self {
            world,
            tenant,
            path: postgres.role(lifetime, "2h"),
            postgres,
            door,
            at_revocation,
            faults,
        }
    }

    /// A new login, with the policy that the docs give. Its tokens need renewing as often as the
    /// lease.
    fn settings(&self, lifetime: &str) -> Json {
        self.settings_for(&json!({"token_ttl": lifetime}))
    }

    fn settings_for(&self, role: &Json) -> Json {
        let role = with(role, &json!({"token_policies": [self.policy()]}));
        with(
            &VAULT.app_role(&role),
            &json!({"VAULT_ADDR": self.door.url}),
        )
    }

    fn policy(&self) -> String {
        VAULT.policy(&[&self.path, &format!("sys/leases/revoke/{}/*", self.path)])
    }

    fn file(&self) -> String {
        format!(
            "db:\n  user: <path:{0}#username>\n  password: <path:{0}#password>\n",
            self.path
        )
    }

    fn accepts(&self, account: &Account) -> bool {
        self.postgres.accepts(&account.user, &account.password)
    }

    fn leases_taken(&self) -> usize {
        self.door.count(&format!("/v1/{}", self.path))
    }

    /// Waits until `values` holds an account other than `old`. Vault makes up the passwords, so
    /// they are no canaries.
    fn next_account(
        &self,
        old: Option<&Account>,
        values: fn(&Tenant, &str) -> Option<Json>,
    ) -> Account {
        let account = eventually("new credentials", || {
            let found =
                Account::of(values(&self.tenant, SHOP)).filter(|account| Some(account) != old);
            found.ok_or_else(|| self.tenant.release(SHOP)["status"].to_string())
        });
        assert!(self.accepts(&account) && !self.world.controller.log().contains(&account.password));
        account
    }

    fn wait_until_gone(&self) {
        wait_until("the HelmRelease to go", || {
            self.tenant.get("HelmRelease", SHOP).is_none()
        });
    }

    fn follow_a_lease_to_its_end(&mut self) {
        let (first, started) = (
            self.next_account(None, Tenant::installed_values),
            Instant::now(),
        );
        self.tenant.wait_for(SHOP, "Ready", "InstallSucceeded");
        self.world.controller.start();
        wait_until("the first lifetime to pass", || {
            started.elapsed().as_secs() > LIFETIME
        });
        assert!(
            self.accepts(&first) && self.door.count("leases/renew") >= 2,
            "the lease is renewed"
        );
        assert_eq!(
            (self.leases_taken(), self.tenant.revisions(SHOP).len()),
            (1, 1),
            "the restart took no other"
        );

        // The maximum is set only now, so that no step above had to race it.
        let longest = self.door.requests()[0].at.elapsed().as_secs() + LIFETIME;
        VAULT.write(
            &self.path.replace("/creds/", "/roles/"),
            &json!({"max_ttl": longest}),
        );
        let second = self.next_account(Some(&first), Tenant::installed_values);
        wait_until("the old credentials to end", || !self.accepts(&first));
        assert_eq!(
            *self.at_revocation.lock(),
            [(Some(second.clone()), Some("deployed".into()))]
        );
        assert_eq!(
            (self.leases_taken(), self.tenant.revisions(SHOP).len()),
            (2, 2)
        );

        self.tenant.delete("HelmRelease", SHOP);
        self.wait_until_gone();
        assert!(!self.accepts(&second));
        assert_eq!(
            self.at_revocation.lock()[1..],
            [(None, None)],
            "the release is uninstalled first"
        );
    }
}

fn a_lease_lives_and_ends_with_helm() {
    let lifetime = format!("{LIFETIME}s");
    let mut scene = Scene::start("helm", &lifetime);
    Release::with_references(
        &scene.tenant,
        SHOP,
        &scene.file(),
        &scene.settings(&lifetime),
        &json!({}),
    );
    scene.follow_a_lease_to_its_end();
}

fn a_lease_lives_and_ends_with_the_real_flux() {
    let lifetime = format!("{LIFETIME}s");
    let mut scene = Scene::start("flux", &lifetime);
    let _flux = [
        flux::start_source_controller(&scene.world.stage),
        flux::start_helm_controller(&scene.world.stage),
    ];
    scene.tenant.write("charts/shop/leased.yaml", scene.file());
    scene.tenant.set_secret("vault", &scene.settings(&lifetime));
    let _repository = scene.tenant.serve_repository();
    let references = json!({"files": ["leased.yaml"], "secretRef": {"name": "vault"}});
    scene.tenant.apply_release(
        SHOP,
        &json!({"valuesFilesEncrypted": null, "decryption": null, "valuesReferences": references}),
    );
    scene.follow_a_lease_to_its_end();
}

/// Reports an attempt at the current generation, as helm-controller does.
fn report(tenant: &Tenant, ready: &str) {
    eventually("the gate", || {
        let release = tenant.release(SHOP);
        let generation = &release["metadata"]["generation"];
        let ours = condition(&release, "ValuesDecrypted");
        let theirs = with(
            ours,
            &json!({"type": "Ready", "status": ready, "reason": "Played", "message": "played", "observedGeneration": generation}),
        );
        let status = json!({
            "observedGeneration": generation,
            "lastAttemptedGeneration": generation,
            "lastAttemptedRevision": e2e::binding::annotation(&release, "bound-chart"),
            "lastHandledResetAt": release["metadata"]["annotations"]["reconcile.fluxcd.io/resetAt"],
            "conditions": [ours, theirs],
        });
        let patch = json!({"metadata": {"resourceVersion": release["metadata"]["resourceVersion"]}, "status": status});
        tenant.cluster().patch(
            "HelmRelease",
            &tenant.namespace,
            &format!("{SHOP}/status"),
            &patch,
        )
    });
}

fn an_old_lease_waits_for_helm_controller() {
    let scene = Scene::start("flux", "1h");
    let (tenant, controller) = (&*scene.tenant, &scene.world.controller);
    // A lease that a failing file obtained is kept for the mended one.
    let broken = format!("{}z: <path:{}#absent>\n", scene.file(), scene.path);
    let release =
        Release::with_references(tenant, SHOP, &broken, &scene.settings("1h"), &json!({}));
    release.is_denied(&["has no key"]).push(&scene.file());
    let first = scene.next_account(None, Tenant::published_values);
    release.delivers(&first.password);
    report(tenant, "True");
    assert_eq!(scene.leases_taken(), 1);

    // Another login gets another lease, while Ready is still true for the first.
    release.set_secret(&scene.settings("1h"));
    let second = scene.next_account(Some(&first), Tenant::published_values);
    release.delivers(&second.password);
    for ready in ["Unknown", "False", "True"] {
        (0..2).for_each(|_| tenant.reconcile(controller, SHOP));
        assert!(
            scene.accepts(&first),
            "revoked before the upgrade succeeded"
        );
        report(tenant, ready);
    }
    wait_until("the old credentials to end", || !scene.accepts(&first));

    let set_finalizers = |names: &[&str]| {
        tenant.patch(
            "HelmRelease",
            SHOP,
            &json!({"metadata": {"finalizers": names}}),
        )
    };
    set_finalizers(&["flux-sops/leases", "finalizers.fluxcd.io"]);
    tenant.delete("HelmRelease", SHOP);
    (0..2).for_each(|_| tenant.reconcile(controller, SHOP));
    assert!(
        scene.accepts(&second),
        "uninstall hooks may need the credentials"
    );
    set_finalizers(&["flux-sops/leases"]);
    scene.wait_until_gone();
    assert!(!scene.accepts(&second));
    assert_eq!(scene.leases_taken(), 2);
}

fn a_lease_that_helm_has_left_behind_is_revoked_after_an_outage() {
    let scene = Scene::start("helm", "1h");
    let tenant = &*scene.tenant;
    Release::with_references(
        tenant,
        SHOP,
        &scene.file(),
        &scene.settings("1h"),
        &json!({}),
    );
    let account = scene.next_account(None, Tenant::installed_values);
    tenant.wait_for(SHOP, "Ready", "InstallSucceeded");

    // The revocation right after the upgrade fails through all its retries.
    *scene.faults.lock() = vec![("leases/revoke", 503); 3];
    tenant.write_encrypted(e2e::tenant::SECRETS, &e2e::tenant::with_password("CANARY"));
    tenant.commit();
    tenant.deploy(SHOP, &json!({}));
    tenant.wait_for_password(SHOP, "CANARY");
    wait_until("the old credentials to end", || !scene.accepts(&account));
    assert!(scene.faults.lock().is_empty());
}

fn a_short_login_does_not_shorten_a_lease() {
    // This lease is at its maximum from the start.
    let scene = Scene::start("flux", "2h");
    Release::with_references(
        &scene.tenant,
        SHOP,
        &scene.file(),
        &scene.settings("12s"),
        &json!({}),
    );
    let account = scene.next_account(None, Tenant::published_values);
    wait_until("the first token's lifetime to pass", || {
        scene.door.count("renew-self") >= 3
    });
    assert!(scene.accepts(&account) && scene.leases_taken() == 1);

    // Flux leaves a suspended release running when its HelmRelease is deleted.
    scene
        .tenant
        .patch("HelmRelease", SHOP, &json!({"spec": {"suspend": true}}));
    scene.tenant.delete("HelmRelease", SHOP);
    scene.wait_until_gone();
    assert_eq!(scene.door.count("leases/revoke"), 0);
}

fn a_lease_that_cannot_be_stored_is_revoked() {
    let scene = Scene::start("flux", "1h");
    let (tenant, settings) = (&*scene.tenant, scene.settings("1h"));
    tenant.set_secret(SHOP, &settings);
    let none = json!({"secrets": "0"});
    tenant.apply(
        "v1",
        "ResourceQuota",
        "full",
        &json!({"spec": {"hard": none}}),
    );
    tenant.patch(
        "ResourceQuota",
        "full/status",
        &json!({"status": {"hard": none, "used": none}}),
    );
    Release::with_references(tenant, SHOP, &scene.file(), &settings, &json!({}));
    wait_until("two revocations", || scene.door.count("leases/revoke") >= 2);
    tenant.delete("ResourceQuota", "full");
    scene.next_account(None, Tenant::published_values);
    assert_eq!(scene.leases_taken(), scene.door.count("leases/revoke") + 1);
}

fn a_lease_is_renewed_while_its_helm_waits() {
    let scene = Scene::start("helm", "10s");
    let never_ready = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: hangs}, \
        spec: {storageClassName: none, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}";
    scene
        .tenant
        .write("charts/shop/templates/hangs.yaml", never_ready);
    Release::with_references(
        &scene.tenant,
        SHOP,
        &scene.file(),
        &scene.settings("1h"),
        &json!({"timeout": "10m"}),
    );
    let account = scene.next_account(None, Tenant::installed_values);
    wait_until("the first lifetime to pass", || {
        scene.door.count("leases/renew") >= 3
    });
    assert!(scene.accepts(&account));
    assert_eq!(scene.tenant.revision_states(SHOP), ["pending-install"]);
}

fn a_lease_outlasts_a_lagging_vault() {
    let scene = Scene::start("flux", "16s");
    let token = VAULT.write(
        "auth/token/create",
        &json!({"policies": [scene.policy()], "ttl": "16s"}),
    );
    let settings = json!({"AVP_TYPE": "vault", "VAULT_ADDR": scene.door.url, "VAULT_TOKEN": token["auth"]["client_token"]});
    // Each fails through all its retries.
    let renewals = [408, 412, 412].map(|status| ("leases/renew", status));
    *scene.faults.lock() = [[("lookup-self", 500); 3], renewals].concat();
    Release::with_references(&scene.tenant, SHOP, &scene.file(), &settings, &json!({}));
    let account = scene.next_account(None, Tenant::published_values);
    wait_until("the first lifetime to pass", || {
        scene.door.count("leases/renew") >= 5
    });
    assert!(scene.accepts(&account) && scene.faults.lock().is_empty());
    assert_eq!(scene.leases_taken(), 1);
}

fn a_batch_token_is_not_renewed() {
    let scene = Scene::start("flux", "1h");
    let settings = scene.settings_for(&json!({"token_ttl": "12s", "token_type": "batch"}));
    Release::with_references(&scene.tenant, SHOP, &scene.file(), &settings, &json!({}));
    let first = scene.next_account(None, Tenant::published_values);
    scene.next_account(Some(&first), Tenant::published_values);
    assert_eq!(
        (scene.door.count("renew-self"), scene.tenant.warnings()),
        (0, vec![])
    );
}

fn the_cli_leaves_the_token_of_a_lease_alive() {
    let scene = Scene::start("flux", "1h");
    let values = Cli::values(
        &scene.file(),
        &["--resolve"],
        &variables(&scene.settings("1h")),
    )
    .output();
    assert!(scene.accepts(&Account::of(Some(values)).unwrap()));
    assert_eq!(scene.door.count("revoke"), 0);
}

fn a_lease_outlasts_the_upgrade() {
    let mut scene = Scene::start("helm", "1h");
    let tenant = scene.tenant.clone();
    let annotate = |team: &str| {
        tenant.patch(
            "ServiceAccount",
            "deployer",
            &json!({"metadata": {"annotations": {"team": team}}}),
        );
    };
    annotate("before");
    let role = VAULT.trust(&tenant, "deployer", &scene.policy());
    let login = json!({"AVP_TYPE": "vault", "VAULT_ADDR": VAULT.url, "AVP_AUTH_TYPE": "k8s", "AVP_K8S_ROLE": role});
    scene.world.controller.arguments.push(allow(&VAULT.url));
    scene.world.controller.binary = std::env::var_os(EARLIER_BINARY).unwrap().into();
    scene.world.controller.start();
    Release::with_references(&tenant, SHOP, &scene.file(), &login, &json!({}));
    let first = scene.next_account(None, Tenant::installed_values);
    tenant.wait_for(SHOP, "Ready", "InstallSucceeded");

    scene.world.controller.binary = e2e::process::flux_sops();
    scene.world.controller.start();
    tenant.reconcile(&scene.world.controller, SHOP);
    annotate("after");
    tenant.reconcile(&scene.world.controller, SHOP);
    assert_eq!(tenant.revision_states(SHOP), ["deployed"]);
    assert!(scene.accepts(&first));
}
