import re

import numpy as np
import statsmodels.formula.api as smf

import dcjax as dc


def test_tidy_matches_statsmodels(people):
    table = dc.fit("probit", "y ~ x + age", people).tidy(level=0.9).set_index("term")
    peer = smf.probit("y ~ x + age", people).fit(disp=0)
    assert list(table) == ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    expected = np.column_stack(
        [peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)]
    )
    np.testing.assert_allclose(table, expected, rtol=1e-5)


def test_both_summaries_state_covariance_rows_and_convergence(people):
    fit = dc.fit(
        "probit", "y ~ x", people.assign(x=people.x.mask(people.index < 2)), cov=dc.cluster("firm")
    )
    for text in (str(fit), fit._repr_html_().replace("&#x27;", "'")):
        assert "598 used, 2 dropped" in text
        assert "clustered by firm (40 clusters)" in text
        assert re.search(r"g'H\^-1 g = \d", text)
        assert f"{fit.params['x']:.7f}" in text


def test_names_stay_text_in_html(people):
    data = people.rename(columns={"y": "<i>y", "firm": "<u>"}).assign(
        plan=people.plan + "<script>&"
    )
    page = dc.fit("logit", "`<i>y` ~ plan", data, cov=dc.cluster("<u>"))._repr_html_()
    assert "plan[T.b&lt;script&gt;&amp;]" in page
    assert not re.search("<(script|i|u)>", page)
