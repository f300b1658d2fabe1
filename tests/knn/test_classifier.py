import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from research.base.errors import UserError
from research.knn import KNNClassifier
from tests.helpers import true_predictions

X, Y = make_classification(240, n_informative=6, n_classes=3, random_state=0)


@parametrize_with_checks([KNNClassifier()])
def test_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
@pytest.mark.parametrize(("vote", "weights"), [("majority", "uniform"), ("weighted", "distance")])
def test_probabilities_match_scikit_learn(metric, vote, weights):
    ours = KNNClassifier(7, metric, vote).fit(X[:200], Y[:200])
    theirs = KNeighborsClassifier(7, weights=weights, metric=metric).fit(X[:200], Y[:200])
    np.testing.assert_allclose(ours.predict_proba(X[200:]), theirs.predict_proba(X[200:]), 1e-9)


def test_grid_search_over_a_pipeline_matches_scikit_learn():
    def scores(estimator, key):
        grid = {f"{type(estimator).__name__.lower()}__{key}": [1, 5, 9]}
        search = GridSearchCV(make_pipeline(StandardScaler(), estimator), grid, cv=3).fit(X, Y)
        return search.cv_results_["mean_test_score"].tolist()

    theirs = scores(KNeighborsClassifier(weights="distance"), "n_neighbors")
    assert scores(KNNClassifier(vote="weighted"), "k") == theirs


@pytest.mark.parametrize("names", [["zebra", "ant"], ["ant", "zebra"]])
def test_a_tied_vote_goes_to_the_nearest_however_classes_are_named(names):
    fitted = KNNClassifier(k=2).fit([[1], [3]], names)
    assert fitted.predict([[0]]).tolist() == [names[0]]
    assert fitted.classes_[fitted.predict_proba([[0]]).argmax()] == names[0]


def test_takes_images_one_at_a_time_or_together(sample):
    train, labels, queries = sample.train.load(), sample.train.labels, sample.test.load()[:20]
    fitted = KNNClassifier(4, "l1").fit(train, labels)
    expected = true_predictions(train, labels, queries, 4, "l1").tolist()
    assert fitted.predict(queries).tolist() == expected
    assert [fitted.predict([query])[0] for query in queries] == expected
    with pytest.raises(UserError, match="shape"):
        fitted.predict(queries.reshape(20, 14, 56))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"k": 241}, "k=241"), ({"vote": "wieghted"}, "'weighted'"), ({"temperature": 0}, "positive")],
)
def test_bad_parameters_are_refused_at_fit(options, message):
    with pytest.raises(UserError, match=message):
        KNNClassifier(**options).fit(X, Y)
