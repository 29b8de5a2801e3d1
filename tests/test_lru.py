from concurrent.futures import ThreadPoolExecutor

from ctxbudget.lru import ENTRY_BYTES, Lru, remembered


def test_the_least_recently_used_entry_goes_first():
    cache = Lru(3 * (ENTRY_BYTES + 10))
    for key in "abc":
        cache.put(key, key.upper(), 10)
    cache.get("a")
    cache.put("d", "D", 10)
    assert [cache.get(key) for key in "abcd"] == ["A", None, "C", "D"]


def test_an_oversized_value_drops_the_one_it_replaces_and_no_other():
    cache = Lru(2000)
    cache.put("a", 1)
    cache.put("b", 2)
    cache.put("a", 3, 2000)
    assert (cache.get("a"), cache.get("b"), cache.size) == (None, 2, ENTRY_BYTES)


def test_the_size_stays_true_under_threads():
    cache = Lru(20 * (ENTRY_BYTES + 7))

    def work(step):
        for n in range(3000):
            cache.put(n * step % 50, n, 7)
            cache.get(n % 50)
            cache.pop(n * 3 % 50)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 7, 11, 13]))
    assert 0 < cache.size == len(cache) * (ENTRY_BYTES + 7) <= cache.max_bytes


def test_what_is_derived_from_a_text_is_derived_once_until_other_texts_fill_the_cache():
    asked = []

    @remembered
    def halves(text):
        asked.append(text[0])
        return [text[: len(text) // 2], text[len(text) // 2 :]]

    assert halves("abcd") == halves("abcd") == ["ab", "cd"]
    for digit in "0123456789":
        halves(digit * 1_000_000)
    halves("abcd")
    assert "".join(asked) == "a0123456789a"
