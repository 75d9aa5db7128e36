import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

from tensmith.interning import Interned


class Node(metaclass=Interned):
    def __init__(self, *parts):
        self.parts, self.itself = parts, self

    @classmethod
    def identity(cls, *parts):
        return cls, *parts


def test_keys_that_share_a_hash_stay_apart_and_unique_whichever_dies():
    keys = [(-1, -1), (-1, -2), (-2, -1), (-2, -2)]
    assert len(set(map(hash, keys))) == 1
    nodes = {key: Node(*key) for key in keys}
    for gone in (keys[0], keys[2], keys[3]):
        assert all(Node(*key) is node and node.parts == key for key, node in nodes.items())
        del nodes[gone]
        gc.collect()
    assert Node(*keys[1]) is nodes[keys[1]]


def test_one_collection_frees_a_whole_chain():
    node = Node()
    first = weakref.ref(node)
    for _ in range(20):
        node = Node(node)
    del node
    gc.collect()
    assert first() is None


def test_threads_agree_on_each_node():
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda _: [Node(n) for n in range(-20_000, 0)], range(4)))
    assert all(each == made[0] for each in made)
