"""Changes that know nothing of a format: to bytes, numbers, arrays and nested lists and dictionaries."""

import ml_dtypes
import numpy as np

SMALL = [0, 0, 1, 1, -1, -1, 2, 2, -2, 3, -3, 4, 5, 7, 8, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, -128, 255, 256]
LARGE = [1000, 65535, 65536, 10**6, 2**24, 2**31 - 1, 2**31, 2**32, 2**40, 2**53, 2**62, 2**63 - 1]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-45, 1e-30, 1e-6, 1e4, 1e10, 1e19, 3e38, -3e38, np.inf, -np.inf, np.nan]
DTYPES = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32"),
    *("float64", "complex64", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, "float32", "int64"),
]


def times(random):
    """How many changes a case gets: mostly so few that the rest of the file still makes sense."""
    return range(random.choice([1, 1, 1, 1, 2, 2, 3, 5]))


def integer(random, old=0, bits=64):
    """A signed one."""
    large = random.choice(LARGE)
    number = random.choice([*random.sample(SMALL, 4), old + 1, old - 1, -old, 2 * old, large, large, -large - 1])
    return min(max(number, -(1 << bits - 1)), (1 << bits - 1) - 1)


def of_bytes(random, data):
    data = bytearray(data)
    for _ in times(random):
        at, other, length = random.randrange(len(data) + 1), random.randrange(len(data) + 1), random.randint(1, 12)
        match random.randrange(12):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = data[other : other + length]
            case 3:
                data[at : at + length] = data[other : other + length].ljust(length)
            case 4 | 5:
                data[at & ~3 : (at & ~3) + 4] = integer(random, bits=32).to_bytes(4, "little", signed=True)
            case 6 | 7 | 8:
                data[at : at + 1] = [x ^ 1 << random.randrange(8) for x in data[at : at + 1]]
            case _:
                data[at : at + 1] = [random.choice([0, 1, 2, 0x7F, 0x80, 0xFF, random.randrange(256)])]
    return bytes(data)


def of_list(random, items, fresh):
    """In place. `fresh` makes an item, from an old one if there is any."""
    at = random.randrange(len(items)) if items else None
    match random.randrange(8) if items else None:
        case None:
            items.append(fresh(None))
        case 0:
            del items[at]
        case 1:
            del items[at:]
        case 2:
            items.insert(random.randint(0, len(items)), items[at])
        case 3:
            items.append(fresh(items[at]))
        case 4:
            items.insert(at, items.pop())
        case _:
            items[at] = fresh(items[at])
    return items


def of_array(random, array):
    """Another valid array: of another shape or type, or with extreme values."""
    kind = random.randrange(5)
    if kind < 2 or array.dtype.kind in "OU":
        shape = of_list(random, list(array.shape), lambda old: random.choice([0, 1, 1, 2, 3, 7, 17, (old or 0) + 1]))
        return np.resize(array, shape) if array.size and np.prod(shape) < 100_000 else array.reshape(-1)
    with np.errstate(all="ignore"):
        if kind == 2:
            return (array.astype(float) if array.dtype.kind not in "iub" else array).astype(random.choice(DTYPES))
        flat = array.flatten()
        where = random.randrange(flat.size) if flat.size and random.random() < 0.7 else slice(None)
        number = integer(random) if array.dtype.kind in "iub" else random.choice(FLOATS)
        flat[where] = np.array(number).astype(array.dtype)
        return flat.reshape(array.shape)


def _places(item):
    """Each field and element in a tree of dicts, lists and plain objects, as its container and its key."""
    holder = getattr(item, "__dict__", item)
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
        yield holder, key
        yield from _places(holder[key])


def of_tree(random, root):
    """Change one number, or one list's length, in place."""
    places = [(holder, key) for holder, key in _places(root) if isinstance(holder[key], int | float | list)]
    holder, key = random.choice(places)
    if isinstance(old := holder[key], list):
        holder[key] = old[1:] if random.random() < 0.5 else [*old, *old[-1:]]
    elif isinstance(old, float):
        holder[key] = random.choice([0.0, -old, 1e-40, 3e38, float("inf"), float("nan"), old * 1e6, old / 1e6])
    else:
        holder[key] = not old if isinstance(old, bool) else integer(random, old, random.choice([7, 7, 32]))
