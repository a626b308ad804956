"""Data as people hold it gives the fit of the clean frame, or an error that names the cause."""

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import assert_same, make_people

import dcjax as dc

DATA = make_people()
FORMULA = "y ~ x + age + I(age ** 2) + female + plan"
PEER = smf.logit(FORMULA, DATA).fit(disp=0)


def cased(labels):
    return lambda d: d.assign(y=[labels[y][at % 2] for at, y in enumerate(d.y)])


FORMS = {
    "polars": pl.from_pandas,
    "polars categories": lambda d: pl.from_pandas(d).cast(
        {"plan": pl.Categorical, "y": pl.Boolean}
    ),
    "polars enum": lambda d: pl.from_pandas(d).cast({"plan": pl.Enum(["a", "b", "c", "unused"])}),
    "arrow": pa.Table.from_pandas,
    "arrow dictionary": lambda d: pa.Table.from_pandas(d.astype({"plan": "category"})),
    "dict": lambda d: {name: d[name].to_numpy() for name in d},
    "nullable": lambda d: d.convert_dtypes(),
    "arrow backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "booleans": lambda d: d.astype({"y": bool, "female": "boolean"}),
    "small types": lambda d: d.astype({"age": "int8", "y": "float32", "female": "uint8"}),
    "categorical outcome": lambda d: d.astype({"y": "category", "plan": "category"}),
    "yes and no": cased([("no", "No "), ("YES", "yes")]),
    "true and false": cased([("FALSE", "false"), ("True", "true")]),
    "true and false regressor": lambda d: d.assign(female=np.where(d.female, "TRUE", "false")),
    "padded labels": lambda d: d.assign(plan=d.plan.mask(d.x > 0, " " + d.plan)),
    "padded headers": lambda d: d.add_prefix(" "),
    "duplicate labels": lambda d: d.set_axis(d.firm),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_the_same_data(form):
    data = FORMS[form](DATA)
    fit = dc.fit("logit", FORMULA, data)
    assert_same(fit, PEER)
    np.testing.assert_allclose(fit.predict(data), PEER.predict(), atol=1e-9)
    assert_same(fit.partial_effects(), dc.fit("logit", FORMULA, DATA).partial_effects())


def test_a_frame_from_stata(tmp_path):
    data = DATA.astype({"age": "int8", "y": "int8"}).assign(plan=DATA.plan.mask(DATA.index < 5, ""))
    data.to_stata(tmp_path / "people.dta", value_labels={"y": {0: "Stayed home", 1: "At work"}})
    fit = dc.fit("logit", FORMULA, pd.read_stata(tmp_path / "people.dta"))
    assert_same(fit, smf.logit(FORMULA, DATA[5:]).fit(disp=0))
    assert "The event is `y` = 'At work'" in " ".join(fit.notes)


@pytest.mark.parametrize(
    "convert", [lambda d: d, pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.convert_dtypes]
)
def test_missing_rows_leave_everything_together(convert):
    data = DATA.sample(frac=1, random_state=0).reset_index(drop=True)
    for at, name in enumerate(["y", "x", "age", "plan", "w", "firm"]):
        data[name] = data[name].mask(data.index // 3 == at)
    equations, options = (
        {"mean": "y ~ x + plan", "scale": "~ I(age > 40)"},
        {"weights": "w", "cov": dc.cluster("firm")},
    )
    fit = dc.fit("heteroscedastic_probit", equations, convert(data), **options)
    assert_same(fit, dc.fit("heteroscedastic_probit", equations, data[18:], **options))
    assert fit.nobs == 582 and "582 used, 18 dropped" in str(fit)
    assert "18 rows dropped for missing values in `y` (3), `x` (3)" in fit.notes[0]
    assert list(fit.predict().isna()) == [True] * 18 + [False] * 582
    assert list(np.flatnonzero(fit.predict(convert(data)).isna())) == list(range(3, 12))


def test_nan_in_polars_is_missing():
    data = pl.from_pandas(DATA).with_columns(x=pl.Series(np.where(DATA.index < 4, np.nan, DATA.x)))
    assert dc.fit("logit", "y ~ x", data).nobs == 596


def test_a_term_may_handle_its_own_gaps():
    data = DATA.assign(x=DATA.x.mask(DATA.index < 50))
    fit = dc.fit("logit", "y ~ x.fillna(0) + x.isna()", data)
    peer = sm.Logit(data.y, np.column_stack([np.ones(600), data.x.fillna(0), data.x.isna()])).fit(
        disp=0
    )
    np.testing.assert_allclose(fit.params, peer.params)


@pytest.mark.parametrize(
    "right",
    [
        "0 + plan + x",
        "plan:C(female) + plan * x",
        "C(plan, contr.sum) + C(copies, Treatment(2)):age",
        "C(plan, levels=['c', 'a', 'b']) + C(copies, contr.poly)",
        "poly(age, 2) * female + bs(x, df=4) + cc(income, df=3, constraints='center')",
        "(x + age + female) ** 2 + standardize(income) + {x / income}",
        "plan / x + 2:age",
    ],
)
def test_columns_and_their_names_are_formulaics(right):
    design = formulaic.model_matrix(right, DATA)
    fit = dc.fit("logit", f"y ~ {right}", DATA)
    assert list(fit.params.index) == list(design.columns)
    assert_same(fit, sm.Logit(DATA.y, pd.DataFrame(design)).fit(disp=0))


def test_a_dot_stands_for_the_other_columns():
    assert list(dc.fit("logit", "y ~ .", DATA[["x", "y", "age"]]).params.index) == [
        "Intercept",
        "x",
        "age",
    ]


def test_names_with_spaces_accents_and_those_of_functions():
    data = DATA.rename(
        columns={"y": "was ill?", "x": "größe", "age": "age in years", "income": "exp"}
    )
    fit = dc.fit("logit", "`was ill?` ~ größe + np.log(`age in years`) + exp(exp / 9)", data)
    peer = smf.logit("y ~ x + np.log(age) + np.exp(income / 9)", DATA).fit(disp=0)
    np.testing.assert_allclose(fit.params, peer.params)
    assert list(fit.partial_effects().params.index) == ["größe", "age in years", "exp"]


def test_conditions_add_up_as_numbers():
    fit = dc.fit("logit", "y ~ I((x > 0) + (age > 40) + (female & (plan == 'a')))", DATA)
    score = 1 * (DATA.x > 0) + 1 * (DATA.age > 40) + DATA.female * (DATA.plan == "a")
    np.testing.assert_allclose(
        fit.params, sm.Logit(DATA.y, sm.add_constant(score)).fit(disp=0).params
    )


def test_statistics_and_variables_in_a_term_keep_their_meaning():
    power = 2
    fit = dc.fit(
        "logit", "y ~ I((age - age.mean()) ** power) + I(x > np.median(x)) + center(w)", DATA
    )
    power = 3  # noqa: F841
    old = DATA[DATA.age > 60]
    np.testing.assert_allclose(fit.predict(old), fit.predict()[old.index])
    assert np.isfinite(fit.partial_effects().se).all()


def demean(values):
    return values - values.mean()


@pytest.mark.parametrize(
    "term",
    ["demean(x)", "x.rank()", "pd.qcut(x, 3, labels=False)", "x.groupby(firm).transform('mean')"],
)
def test_a_term_that_depends_on_other_rows_is_not_reused(term):
    fit = dc.fit("logit", f"y ~ age + {{{term}}}", DATA)
    assert np.isfinite(fit.partial_effects("age").se).all()
    with pytest.raises(dc.SpecificationError, match="depends on other rows"):
        fit.predict(DATA.head(50))


def test_the_data_and_the_fit_do_not_affect_each_other():
    data = DATA.copy()
    fit = dc.fit("logit", FORMULA, data)
    before = fit.with_cov(dc.cluster("firm")).partial_effects(by="year").tidy()
    pd.testing.assert_frame_equal(data, DATA)
    fit = dc.fit("logit", FORMULA, data)
    data.loc[:, ["age", "firm", "year", "x"]] = 0
    pd.testing.assert_frame_equal(
        fit.with_cov(dc.cluster("firm")).partial_effects(by="year").tidy(), before
    )


def spoil(name, value, convert=lambda column: column):
    return DATA.assign(**{name: convert(DATA[name]).mask(DATA.index == 7, value)})


def as_text(column):
    return column.astype(str)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA.assign(y=DATA.y + 1), {}, r"coded 1 and 2.*I\(y == 2\)"),
        (spoil("y", 9), {}, "`y` must be 0 or 1.*row 7"),
        (DATA.assign(y=np.where(DATA.y, "in", "out")), {}, "not clear what counts as 1"),
        (DATA.assign(y=1), {}, "`y` is 1 on every row"),
        (
            spoil("visits", -1),
            {"model": "poisson", "formula": "visits ~ x"},
            "`visits` is negative on row 7",
        ),
        (spoil("w", -1), {"weights": "w"}, "`w` are negative on row 7"),
        (DATA, {"weights": "w", "weight_type": "frequency"}, "not a whole number"),
        (DATA, {"weights": DATA.w}, "name of a column"),
        (spoil("x", np.inf), {}, "`x` is infinite on row 7"),
        (
            spoil("wage", -np.inf),
            {"model": "linear", "formula": "wage ~ x"},
            "`wage` is infinite on row 7",
        ),
        (spoil("income", 0), {"formula": "y ~ np.log(income)"}, "on row 7.*`income` = 0"),
        (spoil("income", 0), {"exposure": "income"}, "on row 7.*`income` = 0"),
        (DATA, {"formula": "y ~ incme"}, "Did you mean `income`"),
        (DATA, {"formula": "y ~ np.log(Income)"}, "Did you mean `income`"),
        (DATA, {"formula": "y ~ I(age ^ 2)"}, r"power with \*\*"),
        (DATA, {"formula": "y ~ x +* age"}, "could not be read"),
        (DATA, {"formula": "~ x"}, "to the left of"),
        (DATA, {"model": "heteroscedastic_probit"}, "needs a formula for `scale`"),
        (DATA.assign(x=np.nan), {}, "No rows are left.*`x`"),
        (DATA.head(0), {}, "no rows"),
        (spoil("x", ".", as_text), {}, "`x` looks numeric.*'.'.*row 7"),
        (
            spoil("age", "n/a", as_text),
            {"formula": "y ~ I(age ** 2)"},
            "`age` looks numeric.*'n/a'",
        ),
        (spoil("female", ".", as_text), {}, "`female` looks numeric"),
        (spoil("age", "refused", lambda c: c.astype(object)), {}, "`age` looks numeric.*'refused'"),
        (DATA.assign(x=as_text(DATA.x).str.replace(".", ",")), {}, "`x` looks numeric.*decimal="),
        (DATA.assign(female=as_text(DATA.female)), {"formula": "y ~ I(female == 1)"}, "to_numeric"),
        (DATA.assign(x=as_text(DATA.x.abs()) + "-"), {}, "`x` looks numeric"),
        (DATA.assign(age=as_text(DATA.age) + " years"), {}, "`age` looks numeric"),
        (pd.DataFrame({"y;x;age": ["1;2;3"]}), {}, "wrong separator"),
        (DATA.assign(x=pd.Timestamp("2020")), {}, "`x` holds dates"),
        (pd.concat([DATA, DATA.x], axis=1), {}, "2 columns `x`"),
        (pl.from_pandas(DATA).lazy(), {}, "Collect it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(dc.DcjaxError, match=message):
        dc.fit(**{"model": "logit", "formula": FORMULA, "data": data, **options})


def test_an_unseen_level_is_not_scored_as_the_base():
    with pytest.raises(dc.DataError, match="`plan` is 'z' on row 7"):
        dc.fit("logit", FORMULA, DATA).predict(spoil("plan", "z"))


def test_levels_that_differ_only_in_case_are_pointed_out():
    with pytest.warns(dc.DataWarning, match="'A' and 'a'"):
        dc.fit("logit", "y ~ plan", DATA.assign(plan=DATA.plan.mask(DATA.x > 1, "A")))


def test_an_identifier_used_as_a_factor_is_refused_before_it_is_built():
    data = make_people(300_000)
    with pytest.raises(dc.LimitError, match=r"99,999 of them for `C\(person\)`"):
        dc.fit("logit", "y ~ x + C(person)", data.assign(person=data.index // 3))


def test_a_design_larger_than_memory_is_refused(monkeypatch):
    monkeypatch.setattr("dcjax.limits.memory", lambda: 1e5)
    with pytest.raises(dc.LimitError, match="600 rows of 42 columns would need"):
        dc.fit("logit", "y ~ x + C(firm)", DATA)
