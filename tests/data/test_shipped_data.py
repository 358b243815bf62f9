from pathlib import Path

import pandas as pd
from numpy.testing import assert_array_equal
from sklearn.datasets import load_breast_cancer

from oneout.data import read_table

DATA = Path(__file__).parents[2] / "studies" / "data"


def test_breast_cancer_is_scikit_learns_with_malignant_positive():
    table = read_table((DATA / "breast-cancer.csv").read_bytes(), "breast-cancer.csv", target="diagnosis")
    source = load_breast_cancer()
    assert_array_equal(table.x, source.data)
    assert_array_equal(table.labels == 1, source.target_names[source.target] == "malignant")


def test_penguins_agree_with_pandas():
    path = DATA / "penguins.csv"
    table = read_table(path.read_bytes(), path.name, target="body_mass_g", missing="drop")
    frame = pd.read_csv(path).select_dtypes("number").dropna()
    assert table.x.shape == (342, 4)
    assert_array_equal(table.values, frame.pop("body_mass_g"))
    assert_array_equal(table.x, frame)
