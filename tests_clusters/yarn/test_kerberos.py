"""Tickets, keytabs, delegation tokens and wire protection."""

import time

import pytest
from hadoop import attached, eventually, login, run

from skerry import UsageError
from skerry.yarn import (
    Application,
    AuthenticationError,
    Client,
    Config,
    Credentials,
    Hdfs,
    TokenFile,
)

pytestmark = pytest.mark.on("yarn-kerberos")


@pytest.mark.parametrize("level", ["authentication", "integrity", "privacy"])
async def test_long_messages_at_each_level_of_protection(level):
    """The client uses Kerberos and the master tokens. Both exceed one wrapped piece."""
    config, text = Config.load().updated({"hadoop.rpc.protection": level}), "x" * 100_000
    async with attached(config) as app:
        container = await app.grant(1)
        script = "exit $((${#A} / 1000))"
        await app.start(container, "sh", "-c", script, environment={"A": text, "B": text})
        assert (await app.end_of(container)).exit_status == 100
        await app.client.kill(app.id, text)
        assert text in (await app.client.report(app.id)).diagnostics


async def test_an_unmanaged_master_needs_a_proxy_user():
    async with Client() as client:
        with pytest.raises(UsageError, match="only a proxy user"):
            await client.submit(Application("unmanaged"))
    async with attached(credentials=login("alice", proxy_user="bob")) as app:
        assert (await app.grant(1)).id.number == 1  # so none went to a master


async def test_missing_and_expired_tickets_and_a_wrong_keytab(tmp_path):
    async def complaint(credentials):
        async with Client(credentials=credentials) as client:
            try:
                await client.nodes()
            except AuthenticationError as error:
                return str(error)

    cache, keytab = f"FILE:{tmp_path}/tickets", login("bob").keytab
    assert "get a new ticket with `kinit`" in await complaint(Credentials(ticket_cache=cache))
    await run("kinit", "-l", "3s", "-c", cache, "-kt", keytab, "bob")
    assert await complaint(Credentials(ticket_cache=cache)) is None
    assert "expired" in await eventually(lambda: complaint(Credentials(ticket_cache=cache)))
    assert "check the keytab" in await complaint(Credentials(principal="alice", keytab=keytab))


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("hadoop.security.authentication", "simple", "set hadoop.security.authentication"),
        ("yarn.resourcemanager.principal", "hdfs/_HOST@SKERRY.TEST", "calls itself yarn/localhost"),
        ("yarn.resourcemanager.principal.pattern", "rm/*", "calls itself yarn/localhost"),
    ],
)
async def test_a_configuration_that_does_not_fit_the_cluster(key, value, advice):
    async with Client(Config.load().updated({key: value})) as client:
        with pytest.raises(AuthenticationError, match=advice):
            await client.nodes()


async def test_tokens_stand_in_for_a_ticket_until_they_are_cancelled(folder, tmp_path):
    nothing = f"FILE:{tmp_path}/none"
    async with Hdfs(credentials=login("bob")) as bob, Client(credentials=login("bob")) as client:
        token = await bob.delegation_token(renewer="bob")
        assert await bob.renew_token(token) > time.time() * 1000
        tokens = token, await client.delegation_token()
        credentials = Credentials(tokens=tokens, ticket_cache=nothing)
        async with Hdfs(credentials=credentials) as hdfs, attached(None, credentials) as app:
            await hdfs.write(f"{folder}/file", b"by token")
            assert (await app.client.report(app.id)).user == "bob"

            (file := tmp_path / "tokens").write_bytes(TokenFile(tokens).to_bytes())
            variables = {"HADOOP_TOKEN_FILE_LOCATION": str(file), "KRB5CCNAME": nothing}
            assert await run("hdfs", "dfs", "-cat", f"{folder}/file", **variables) == "by token"

            await bob.cancel_token(token)
            with pytest.raises(AuthenticationError, match="get a new HDFS_DELEGATION_TOKEN"):
                await hdfs.read(f"{folder}/file")
        async with Hdfs(credentials=credentials) as hdfs:
            with pytest.raises(AuthenticationError, match="get a new HDFS_DELEGATION_TOKEN"):
                await hdfs.status(folder)


async def test_a_client_replaces_its_own_expired_token(folder):
    async with Hdfs() as hdfs:
        await hdfs.write(folder, b"kept")
        await hdfs.cancel_token(hdfs._web_token)
        assert await hdfs.read(folder) == b"kept"


async def test_a_token_file_that_hadoop_wrote(tmp_path):
    await run("hdfs", "fetchdt", "--renewer", "yarn", str(tmp_path / "tokens"))
    tokens = TokenFile.from_bytes((tmp_path / "tokens").read_bytes()).tokens
    credentials = Credentials(tokens=tokens, ticket_cache=f"FILE:{tmp_path}/none")
    async with Hdfs(credentials=credentials) as hdfs:
        assert (await hdfs.status("/")).is_directory


async def test_an_unknown_certificate_is_refused(folder, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    async with Hdfs() as hdfs:
        with pytest.raises(AuthenticationError, match="set SSL_CERT_FILE"):
            await hdfs.write(folder, b"")
