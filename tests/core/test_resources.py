import pytest

from hookop import EVERYTHING, Resource
from hookop.core.resources import AmbiguousResourceError, Selector

WATCHABLE = frozenset({"list", "watch"})
PODS = Resource("", "v1", "pods", "Pod", "pod", frozenset({"po"}), frozenset({"all"}), verbs=WATCHABLE)
METRICS = Resource("metrics.k8s.io", "v1beta1", "pods", "PodMetrics")
NEW = Resource("example.com", "v2", "databases", "Database", "database", verbs=WATCHABLE)
OLD = Resource("example.com", "v1", "databases", "Database", "database", preferred=False, verbs=WATCHABLE)
SERVED = [PODS, METRICS, NEW, OLD]


@pytest.mark.parametrize(
    ("words", "names", "expected"),
    [
        (["example.com", "v1", "databases"], {}, [OLD]),
        (["example.com/v1", "databases"], {}, [OLD]),
        (["databases.v1.example.com"], {}, [OLD]),
        (["example.com", "databases"], {}, [NEW]),
        (["databases.example.com"], {}, [NEW]),
        (["Database"], {}, [NEW]),
        ([], {"kind": "Database", "version": "v1"}, [OLD]),
        (["pods"], {}, [PODS]),
        (["po"], {}, [PODS]),
        (["v1", "pods"], {}, [PODS]),
        (["", "v1", "pods"], {}, [PODS]),
        (["pods.metrics.k8s.io"], {}, [METRICS]),
        ([], {"category": "all"}, [PODS]),
        ([EVERYTHING], {}, [PODS, NEW]),
        ([lambda resource: resource.group == "example.com"], {}, [NEW]),
        (["nothing"], {}, []),
    ],
)
def test_the_ways_to_name_a_resource(words, names, expected):
    assert Selector.parse(*words, **names).select(SERVED) == expected


def test_a_name_that_two_groups_have_is_an_error():
    with pytest.raises(AmbiguousResourceError, match=r"databases\.example\.com or databases\.other\.example"):
        Selector.parse("databases").select([NEW, Resource("other.example", "v1", "databases")])
