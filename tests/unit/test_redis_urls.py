import pytest
import redis

from signoff.errors import ConfigError
from signoff.store.urls import parse


@pytest.mark.parametrize(
    ("url", "replicas"),
    [
        ("redis://host:6379/0", 0),
        ("redis://host:6379/0?replicas=2&socket_timeout=9", 2),
        ("unix:///run/redis.sock?db=2&replicas=1", 1),
        ("sentinel://host:26379/main/0", 1),
        ("sentinel://host:26379/main/0?replicas=0", 0),
    ],
)
def test_only_a_sentinel_url_waits_for_a_replica_unasked(url, replicas):
    assert parse(url).replicas == replicas


def test_a_sentinel_url_has_a_login_for_redis_and_another_for_the_sentinels():
    url = parse("sentinels://ops:hunter2%40@a:1,[::1]:2,c/my%20set/3?sentinel_password=Zq9%26")

    assert (url.sentinels, url.name) == ((("a", 1), ("::1", 2), ("c", 26379)), "my set")
    assert url.options["connection_class"] is redis.SSLConnection
    assert [url.options[key] for key in ("username", "password", "db")] == ["ops", "hunter2@", 3]
    assert url.sentinel_login == {"username": None, "password": "Zq9&"}
    assert "hunter2" not in f"{url} {url.address}"
    assert "Zq9" not in f"{url} {url.address}"


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        *(
            (f"redis://:hunter2@host?replicas={count}", "one whole number")
            for count in ("", "-1", "one", "1.5", "1&replicas=0")
        ),
        ("redis://:hunter2@host?replica=1", "must look like"),
        ("redis://host?sentinel_password=hunter2", "must look like"),
        ("redis://:123/hunter2@host", "must look like"),
        ("sentinel://:hunter2@host:26379", "must look like"),
        ("sentinel://:hunter2@host:26379,/main/0", "must look like"),
        ("sentinel://:hunter2@host:port/main/0", "must look like"),
        ("sentinel://:hunter2@host/main/first", "must look like"),
        ("sentinel://hunter2:1/2@host/main/0", "must look like"),
        ("sentinel://a:26379/0;sentinel://:hunter2@b:26379/0", "must look like"),
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url, complaint):
    with pytest.raises(ConfigError, match=complaint) as refusal:
        parse(url)
    assert "hunter2" not in str(refusal.value)
