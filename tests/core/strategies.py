"""Hypothesis strategies that aim at the places where JSON spellings differ."""

from hypothesis import strategies as st

texts = st.text(
    st.sampled_from('ab1 "\\/\n\x00\x7f\x85é\u2028\ue000\uff0c\uffff\U00010000🙂{[:,') | st.characters(codec="utf-8"),
    max_size=6,
)
floats = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False),
    st.builds(lambda digits, power: float(f"{digits}e{power}"), st.integers(-999, 999), st.integers(-13, 24)),
)


def json_values(integers=None):
    integers = st.integers(-(2**53) + 1, 2**53 - 1) if integers is None else integers
    return st.recursive(
        st.none() | st.booleans() | integers | floats | texts,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
        max_leaves=12,
    )
