import pytest

from skerry.yarn import Config, ConfigError

XI = 'xmlns:xi="http://www.w3.org/2001/XInclude"'


def site(*parts, **settings):
    parts += tuple(f"<property name='{k}' value='{v}'/>" for k, v in settings.items())
    return f"<configuration {XI}>\n{''.join(parts)}\n</configuration>\n"


@pytest.fixture
def load(tmp_path):
    def load(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return Config.load(tmp_path)

    return load


def test_later_files_win_unless_final_or_empty(load):
    final = "<property><name> a\n</name><value>core</value><final>true</final></property>"
    files = {
        "core-site.xml": site(final, b="core", c="core"),
        "yarn-site.xml": site(a=1, b=2, c=""),
    }
    assert load(files).settings == {"a": "core", "b": "2", "c": "core"}


def test_a_file_from_windows_with_an_old_name(load):
    text = "\ufeff<?xml version='1.0'?>\n" + site(
        "<property><name>fs.default.name</name><value>\n hdfs://é\n</value></property>"
    )
    assert load({"core-site.xml": text.replace("\n", "\r\n")}).get("fs.defaultFS") == "hdfs://é"


def test_includes_are_relative_and_may_fall_back(load):
    fallback = "<xi:fallback><property name='c' value='3'/></xi:fallback>"
    files = {
        "core-site.xml": site("<xi:include href='more/a.xml'/>"),
        "more/a.xml": site("<xi:include href='b.xml'/>", a=1),
        "more/b.xml": site(f"<xi:include href='none.xml'>{fallback}</xi:include>", b=2),
    }
    assert load(files).settings == {"a": "1", "b": "2", "c": "3"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("<configuration>\n<property>", "not valid XML.*line 2"),
        ("", "not valid XML"),
        ("<project/>", "its root is <project>"),
        (site("<xi:include href='none.xml'/>"), "none.xml, which .*yarn-site.xml includes"),
        (site("<xi:include href='yarn-site.xml'/>"), "includes itself"),
    ],
)
def test_a_broken_file_is_named(load, text, complaint):
    with pytest.raises(ConfigError, match=complaint) as raised:
        load({"yarn-site.xml": text})
    assert "yarn-site.xml" in str(raised.value)


def test_a_folder_without_site_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    with pytest.raises(ConfigError, match=f"no Hadoop configuration in {tmp_path}"):
        Config.load()


@pytest.mark.parametrize(
    ("written", "expanded"),
    [
        ("${a}/${${name}}", "1/1"),
        ("${env.FULL} ${env.UNSET:-d} ${env.EMPTY:-d}", "x d d"),
        ("${env.UNSET-d}|${env.EMPTY-d}|", "d||"),
        ("${a} ${unknown} ${a}", "1 ${unknown} ${a}"),
    ],
)
def test_variables(monkeypatch, written, expanded):
    monkeypatch.setenv("FULL", "x")
    monkeypatch.setenv("EMPTY", "")
    assert Config({"a": "1", "name": "a", "key": written}).get("key") == expanded


def test_a_variable_that_refers_to_itself():
    with pytest.raises(ConfigError, match="a cannot be expanded"):
        Config({"a": "${b}", "b": "${a}"}).get("a")


def test_the_addresses_of_resource_managers():
    def addresses(settings):
        config = Config({f"yarn.resourcemanager.{key}": value for key, value in settings.items()})
        return [str(address) for address in config.resource_managers("address", 8032)]

    pair = {"ha.enabled": "TRUE", "ha.rm-ids": "x, y", "hostname.x": "a"}
    assert addresses({"hostname": "a"}) == ["a:8032"]
    assert addresses(pair | {"address.y": "[::1]:9"}) == ["a:8032", "[::1]:9"]
    with pytest.raises(ConfigError, match=r"address\.y is not set"):
        addresses(pair)
    with pytest.raises(ConfigError, match="is not an address: 'a:b'"):
        addresses({"address": "a:b"})
