from hypothesis import strategies as st

keys = st.sampled_from(["a", "b", "c/d", "e~f", "g.h", ""])
scalars = st.booleans() | st.integers(-5, 5) | st.text(max_size=5)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=12)
documents = st.dictionaries(keys, values)
merge_patches = st.dictionaries(keys, st.recursive(scalars | st.none(), lambda inner: st.dictionaries(keys, inner)))
