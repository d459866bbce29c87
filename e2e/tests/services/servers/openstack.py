"""Runs Keystone or Barbican on loopback, with SQLite in $HOME and no message bus.

Usage: python3 openstack.py keystone|barbican KEYSTONE_PORT BARBICAN_PORT ADMIN_PASSWORD
"""

import base64
import os
import pathlib
import sqlite3
import subprocess
import sys
from wsgiref.simple_server import make_server

service, keystone_port, barbican_port, password = sys.argv[1:]
del sys.argv[1:]  # Both services would read them as their own.
home = pathlib.Path.home()
keystone_url = f"http://127.0.0.1:{keystone_port}/v3"


def configure(text):
    # A read that the service leaves open would otherwise lock out its next write.
    sqlite3.connect(home / f"{service}.db").execute("PRAGMA journal_mode=WAL").fetchall()
    folder = home / f".{service}"
    folder.mkdir()
    common = "[oslo_messaging_notifications]\ndriver = noop\n[DEFAULT]\ntransport_url = fake:/\nuse_stderr = true\n"
    (folder / f"{service}.conf").write_text(common + text)
    return str(folder / f"{service}.conf")


def keystone():
    keys = home / "fernet"
    keys.mkdir(mode=0o700)
    (keys / "0").write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
    config = configure(
        f"[database]\nconnection = sqlite:///{home}/keystone.db\n[cache]\nenabled = false\n"
        f"[identity]\npassword_hash_rounds = 4\n[fernet_tokens]\nkey_repository = {keys}\n"
        f"[fernet_receipts]\nkey_repository = {keys}\n[credential]\nkey_repository = {keys}\n"
    )
    bootstrap = ["bootstrap", "--bootstrap-password", password, "--bootstrap-region-id", "north"]
    bootstrap += [f"--bootstrap-{interface}-url={keystone_url}" for interface in ("public", "internal")]
    for arguments in (["db_sync"], bootstrap):
        subprocess.run(["keystone-manage", "--config-file", config, *arguments], check=True)

    from keystone.server import wsgi

    os.environ["OS_KEYSTONE_CONFIG_FILES"] = config
    return keystone_port, wsgi.initialize_public_application()


def barbican():
    configure(
        f"host_href = http://127.0.0.1:{barbican_port}\nsql_connection = sqlite:///{home}/barbican.db\n"
        "db_auto_create = true\n[queue]\nenable = false\n"
        f"[keystone_authtoken]\nauth_type = password\nauth_url = {keystone_url}\nwww_authenticate_uri = {keystone_url}\n"
        f"username = admin\npassword = {password}\nproject_name = admin\n"
        "user_domain_id = default\nproject_domain_id = default\n"
    )
    from barbican.api import app
    from barbican.api.middleware import context, microversion
    from keystonemiddleware import auth_token
    from paste import urlmap

    # The pipeline of Barbican's own barbican-api-paste.ini, which the library's package lacks.
    api = microversion.MicroversionMiddleware(app.create_main_app({}))
    routes = urlmap.URLMap()
    routes["/v1"] = auth_token.AuthProtocol(context.ContextMiddleware(api), {})
    return barbican_port, routes


port, application = {"keystone": keystone, "barbican": barbican}[service]()
make_server("127.0.0.1", int(port), application).serve_forever()
