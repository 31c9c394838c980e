"""A problem drawn from a seed: its rows, its model and options, and that model's matrix by hand."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline

import plumbfit

PLAIN = ["a", "b", "c", "t", "u", "tied", "both", "level", "log(u)", "I(a ** 2)", "g", "C(k)"]
CHANCES = [0.6, 0.5, 0.4, 0.2, 0.2, 0.2, 0.12, 0.06, 0.15, 0.15, 0.35, 0.2]
LEARNED = ["scale(v)", "poly(v, 2)", "bs(v, df=4)", "ns(v, df=3)"]
INTERACTIONS = ["a:b", "a:g", "g:C(k)"]
FACTORS = {"g": "g", "C(k)": "k"}
LOSSES = ["absolute", "huber", plumbfit.Quantile(0.2), plumbfit.Power(1.5), plumbfit.Power(3)]
SOURCES = ["dict"] * 6 + ["pandas", "polars"] * 2 + ["lazy", "csv", "parquet", "files", "dask"]
LAYOUTS = ["C", "F", "strided", "float32", "int64", "list", "frame", "csr", "csc"]
ENTRIES = (
    ["formula"] * 6 + ["arrays"] * 3 + ["responses", "estimator", "stream", "groups", "rolling"]
)


@dataclass
class Draw:
    entry: str
    source: str
    data: dict
    terms: list
    absorbed: list
    intercept: bool
    offset: bool
    logged: bool
    options: dict
    window: int

    @property
    def has_formula(self):
        return self.source not in LAYOUTS

    @property
    def formula(self):
        terms = ["0"] * (not self.intercept) + self.terms + ["offset(o)"] * self.offset
        bar = " | " + " + ".join(self.absorbed) if self.absorbed else ""
        return f"{'log(y)' if self.logged else 'y'} ~ {' + '.join(terms)}{bar}"

    @property
    def is_penalised(self):
        return bool({"ridge", "lasso", "positive"} & set(self.options))

    def side(self, name):
        return self.data[name] if name in self.options else np.ones(len(self.data["y"]))

    @property
    def weights(self):
        return self.side("weights") * self.side("frequency") / self.side("sigma") ** 2

    @property
    def response(self):
        return np.log(self.data["y"]) if self.logged else self.data["y"]

    @property
    def offsets(self):
        return self.data["o"] * self.offset

    @property
    def used(self):
        has_a = any(term in ("a", "I(a ** 2)") for term in self.terms)
        return (self.weights > 0) & np.isfinite(self.data["y"] + (self.data["a"] if has_a else 0))

    def columns(self):
        """By name, for every row. Levels, knots and means are those of the rows that are used."""
        found = {"Intercept": np.ones(len(self.data["y"]))} if self.intercept else {}
        is_spanned = self.intercept
        for term in self.terms:
            if ":" in term:
                left, right = (self._columns_of(part, True) for part in term.split(":"))
                found |= {f"{m}:{n}": left[m] * right[n] for n in right for m in left}
            else:
                found |= self._columns_of(term, is_spanned)
                is_spanned |= term in FACTORS
        return found

    def _columns_of(self, term, is_spanned):
        data = self.data
        if term in FACTORS:
            labels = data[FACTORS[term]]
            levels, mark = np.unique(labels[self.used])[int(is_spanned) :], "T." * is_spanned
            return {f"{term}[{mark}{level}]": (labels == level) * 1.0 for level in levels}
        if term in LEARNED:
            seen = data["v"].repeat(self.side("frequency").astype(int) * self.used)
            basis = learned_basis(term, data["v"], seen)
            if basis.ndim == 1:
                return {term: basis}
            return {f"{term}[{j + 1}]": column for j, column in enumerate(basis.T)}
        computed = {"log(u)": np.log(data["u"]), "I(a ** 2)": data["a"] ** 2}
        return {term: (computed | data)[term] * 1.0}

    def __str__(self):
        rows = len(self.data["y"])
        return f"{self.entry} on {rows} rows of {self.source}: {self.formula}, {self.options}"


def learned_basis(term, x, seen):
    """As R defines them."""
    if term == "scale(v)":
        return (x - seen.mean()) / seen.std(ddof=1)
    if term == "poly(v, 2)":
        r = np.linalg.qr(np.vander(seen - seen.mean(), 3, increasing=True), mode="r")
        powers = np.vander(x - seen.mean(), 3, increasing=True)
        return (powers @ np.linalg.inv(r) * np.sign(r.diagonal()))[:, 1:]
    inner = np.quantile(seen, [1 / 2] if term.startswith("bs") else [1 / 3, 2 / 3])
    knots = np.r_[[seen.min()] * 4, inner, [seen.max()] * 4]
    splines = BSpline(knots, np.eye(len(knots) - 4)[:, 1:], 3)
    if term.startswith("bs"):
        return splines(x)
    return splines(x) @ np.linalg.qr(splines(knots[[0, -1]], 2).T, mode="complete")[0][:, 2:]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_rows(rng, n):
    """`a` and `b` have at most 26 bits, so their products and their sum `both` are exact."""
    z = rng.standard_normal((3, n))
    z[1] = z[0] + z[1] * pick(rng, [3, 3, 0.3, 0.01])
    whole = np.round(z[:2] * 1024) + rng.choice([0, 0, 0, 2**13, 2**20], (2, 1))
    a, b = whole * 2.0 ** rng.choice([-10, -10, -10, -40, 0, 20], (2, 1))
    c = z[0] + z[2] * pick(rng, [3, 3, 0.1, 1e-4]) + pick(rng, [0, 0, 10, 1e5])
    return {
        "a": a,
        "b": b,
        "c": c * 10 ** pick(rng, [0, rng.uniform(-12, 12)]),
        "both": whole.sum(axis=0),
        "level": np.full(n, pick(rng, [0.0, 1.0, 0.1])),
        "t": 1_700_000_000 + np.cumsum(rng.integers(1, 600, n)),
        "tied": rng.integers(3, size=n),
        "u": rng.uniform(0.2, 9, n),
        "v": rng.uniform(-2, 5, n),
        "o": rng.integers(-8, 8, n) / 4,
        "g": np.array(["p", "q", "r"])[rng.permutation(n) % 3],
        "k": rng.permutation(n) % 2 + 2 * (rng.random(n) < 0.3),
        "firm": rng.permutation(n) % 7,
        "year": rng.integers(4, size=n),
        "shop": rng.integers(3, size=n),
        "half": rng.permutation(n) % 2,
        "weights": 10 ** (rng.uniform(-1, 1, n) * pick(rng, [0.3, 2])) * (np.arange(n) % 11 < 10),
        "frequency": rng.integers(1, 4, n) * (np.arange(n) % 13 < 12),
        "sigma": rng.uniform(0.5, 2, n),
        "y": np.ones(n),
    }


def draw_terms(rng, may_learn):
    terms = [term for term, chance in zip(PLAIN, CHANCES, strict=True) if rng.random() < chance]
    terms = [str(term) for term in rng.permutation(terms or ["a"])]
    if may_learn and rng.random() < 0.3:
        terms.append(pick(rng, LEARNED))
    return terms + [
        t for t in INTERACTIONS if set(t.split(":")) <= set(terms) and rng.random() < 0.4
    ]


def draw_options(rng, entry, n, is_absorbed):
    """Mostly options that go together, and now and then ones that do not."""
    sides = pick(rng, [[], [], [], ["weights"], ["frequency"], ["weights", "frequency"]])
    options = {name: name for name in sides if entry != "estimator" or name == "weights"}
    if entry == "rolling":
        return options
    is_free = rng.random() < 0.04
    has_rows = is_free or entry != "stream"
    kinds = ["plain"] * 4 + ["loss"] * 3 * (n >= 30 and has_rows) + ["solver"] * has_rows
    kinds += ["penalty"] * 2 * (entry != "groups") + ["sigma"] * (entry != "estimator")
    kind = "plain" if is_absorbed and not is_free else pick(rng, kinds)
    if kind == "loss":
        options["loss"] = pick(rng, [*LOSSES, plumbfit.Huber(delta=1.0)])
    if kind == "solver" and entry != "groups":
        options["solver"] = pick(rng, ["normal", "qr", "svd", plumbfit.GradientDescent()])
    if kind == "sigma":
        options = {name: name for name in options if is_free or name != "weights"}
        return options | {"sigma": "sigma"}
    if kind == "penalty":
        names = pick(rng, [["ridge"], ["lasso"], ["ridge", "lasso"], []])
        options |= {name: n * 10 ** rng.uniform(-4, 1) for name in names}
        options |= {"positive": True} if not names or rng.random() < 0.2 else {}
        options |= {"standardize": True} if names and rng.random() < 0.5 else {}
        if not is_free:
            return options
    if entry != "groups":
        options |= pick(rng, [{}] * 6 + [{"collinear": "drop"}] * 3 + [{"collinear": "error"}])
    if not has_rows or n < 12 or rng.random() < 0.4:
        return options
    covariances = [{"cov": "none"}, {"cluster": "firm"}, {"cluster": ["firm", "year"]}]
    if is_free or not is_cornered(options):
        covariances += [{"cov": "HC0"}, {"cov": "HC1"}]
    if is_free or not (is_absorbed or "loss" in options):
        covariances += [{"cov": "HC2"}, {"cov": "HC3"}]
    if is_free or not (is_absorbed or "frequency" in options):
        covariances += [{"cov": "HAC", "lags": int(rng.integers(1, 4))}]
    return options | pick(rng, covariances)


def is_cornered(options):
    return options.get("loss") == "absolute" or isinstance(options.get("loss"), plumbfit.Quantile)


def draw_response(rng, draw):
    X = np.column_stack(list(draw.columns().values()))
    n, spread = len(X), X.std(axis=0)
    is_varied = spread > 1e-12 * np.abs(X).max(axis=0)
    y = (X - X.mean(axis=0))[:, is_varied] @ (rng.standard_normal(len(spread)) / spread)[is_varied]
    y += draw.data["firm"] * bool(draw.absorbed) + draw.offsets
    kind = pick(rng, ["normal"] * 4 + ["outliers", "ties", "close", "exact"])
    y += rng.standard_normal(n) * (1e-5 if kind == "close" else 1)
    if kind == "outliers":
        y += 1e3 * rng.standard_normal(n) * (rng.random(n) < 0.05)
    if kind == "ties":
        y = np.round(y)
    if draw.logged:
        return np.exp(y / np.abs(y).max(initial=1))
    if kind == "exact" and "tied" in draw.terms:
        return 3.0 * draw.intercept + 2 * draw.data["tied"] + draw.offsets
    if draw.is_penalised or isinstance(draw.options.get("loss"), plumbfit.Huber):
        return y
    return (y + pick(rng, [0, 0, 0, 1e4]) * draw.intercept) * pick(rng, [1, 1, 1e-9, 1e9])


@np.errstate(divide="ignore")
def draw(seed):
    rng = np.random.default_rng(seed)
    entry, is_large = pick(rng, ENTRIES), seed % 100 == 99
    n = int(pick(rng, [rng.integers(4, 12), *rng.integers(12, 60, 3), *rng.integers(60, 250, 2)]))
    is_arrays = entry in ("arrays", "responses", "estimator")
    source = pick(rng, LAYOUTS if is_arrays else SOURCES)
    if entry == "estimator" and rng.random() < 0.3:
        source = "pandas"
    terms = draw_terms(rng, n >= 12 and entry not in ("stream", "groups", "rolling"))
    if is_large:
        n = 140_000 // len(terms) if len(terms) > 3 else 35_000
    is_absorbed = entry == "formula" and n >= 30 and rng.random() < 0.2
    found = Draw(
        entry, source, draw_rows(rng, n), terms,
        absorbed=["firm", "year", "shop"][: rng.integers(1, 4) * is_absorbed],
        intercept=is_absorbed or rng.random() < 0.8,
        offset=not is_arrays and rng.random() < 0.15,
        logged=not is_arrays and rng.random() < 0.15,
        options=draw_options(rng, entry, n, is_absorbed),
        window=int(rng.integers(n // 3 + 1, n)),
    )  # fmt: skip
    found.data["y"] = draw_response(rng, found)
    if n >= 12 and entry != "estimator" and rng.random() < 0.3:
        found.data["y"][rng.integers(n)] = np.nan
        if source != "int64":
            found.data["a"][rng.integers(n, size=1 + n // 30)] = np.nan
    return found
