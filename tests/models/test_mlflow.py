"""Folders, a local registry and a server, all from real MLflow."""

import os
import socket
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skewcheck
from skewcheck.common.errors import SkewcheckError
from tests.models.data import (
    CLASS,
    LABEL,
    LOGGED,
    NUMBERS,
    SPARSE,
    TRAIN,
    as_logged,
    load,
    small_catboost,
    small_lightgbm,
)
from tests.support import ROOT

pytestmark = pytest.mark.slow
# Or MLflow would start a process to find them.
NO_REQUIREMENTS = {"pip_requirements": []}


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    return mlflow


def test_default_folders_load_without_running_code(mlflow, tmp_path):
    numbers = SPARSE[["unit price", "age"]]
    models = [
        (mlflow.sklearn, make_pipeline(SimpleImputer(), LogisticRegression()).fit(numbers, LABEL), numbers),
        (mlflow.lightgbm, small_lightgbm(SPARSE), SPARSE),
        (
            mlflow.xgboost,
            xgboost.XGBClassifier(n_estimators=3, enable_categorical=True, n_jobs=1).fit(SPARSE, LABEL),
            SPARSE,
        ),
        (mlflow.catboost, small_catboost().fit(numbers, LABEL), numbers),
    ]
    for number, (flavor, trained, data) in enumerate(models):
        folder, trust = tmp_path / str(number), {"skops_trusted_types": ["numpy.dtype"]} if number == 0 else {}
        flavor.save_model(trained, folder, **NO_REQUIREMENTS, **trust)
        for source in (folder, {"path": folder, "unpickle": True}):
            assert load(source).score(as_logged(data)) == pytest.approx(trained.predict_proba(data)[:, 1])
    assert (tmp_path / "0/model.skops").exists()


def test_a_skops_file_cannot_vouch_for_itself(mlflow, tmp_path):
    trained = make_pipeline(FunctionTransformer(abs), LogisticRegression()).fit(NUMBERS, LABEL)
    mlflow.sklearn.save_model(trained, tmp_path / "m", skops_trusted_types=["builtins.abs"], **NO_REQUIREMENTS)
    with pytest.raises(SkewcheckError, match=r"holds builtins\.abs.*unpickle: true"):
        load(tmp_path / "m")
    scores = load({"path": tmp_path / "m", "unpickle": True}).score(LOGGED)
    assert scores == pytest.approx(trained.predict_proba(NUMBERS)[:, 1])


def test_a_pickle_in_a_folder_is_opened_only_when_the_rules_say_so(mlflow, tmp_path):
    trained = small_lightgbm()
    mlflow.lightgbm.save_model(trained, tmp_path / "m", serialization_format="cloudpickle", **NO_REQUIREMENTS)
    with pytest.raises(SkewcheckError, match="is a pickle"):
        load(tmp_path / "m")
    scores = load({"path": tmp_path / "m", "unpickle": True}).score(LOGGED)
    assert scores == pytest.approx(trained.predict_proba(TRAIN)[:, 1])


def save_pyfunc(mlflow, folder, function, example):
    class Wrapper(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return function(model_input)

    signature = None if example is None else mlflow.models.infer_signature(example)
    mlflow.pyfunc.save_model(folder, python_model=Wrapper(), signature=signature, **NO_REQUIREMENTS)
    return {"path": folder, "unpickle": True}


def test_a_pyfunc_gets_the_names_and_types_of_its_signature(mlflow, tmp_path):
    def predict(frame):
        score = frame.age + frame.store + frame.other + (frame.country == "fr") + frame["unit price"].fillna(9)
        return pd.DataFrame({"decision": "yes", "probability": score})

    data = TRAIN.astype({"age": "float32", "store": "int32", "country": object}).assign(
        other=1.0, **{"unit price": SPARSE["unit price"]}
    )
    source = save_pyfunc(mlflow, tmp_path / "m", predict, data)
    with pytest.raises(SkewcheckError, match="is a pyfunc model"):
        load(tmp_path / "m")
    own = mlflow.pyfunc.load_model(tmp_path / "m")
    logged = LOGGED.with_columns(pl.Series("unit price", SPARSE["unit price"].to_numpy()))
    for model in (load(source), load(own)):
        assert model.inputs == list(data.columns)
        assert model.score(logged) == pytest.approx(own.predict(data).probability.to_numpy())
    with pytest.raises(SkewcheckError, match="could not score"):
        load(source).score(LOGGED.with_columns(store=10.5))


@pytest.mark.parametrize("example", [np.zeros((3, 2), "float32"), None])
def test_a_pyfunc_that_names_no_columns_takes_them_by_position(mlflow, tmp_path, example):
    source = save_pyfunc(mlflow, tmp_path / "m", lambda rows: np.asarray(rows) @ [1, 10], example)
    with pytest.raises(SkewcheckError, match="does not name its inputs"):
        load(source)
    scores = load(source | {"inputs": ["unit price", "age"]}).score(LOGGED)
    assert scores == pytest.approx(NUMBERS.to_numpy() @ [1, 10], abs=1e-5)


def test_a_pyfunc_with_a_column_for_each_class(mlflow, tmp_path):
    trained = LogisticRegression().fit(NUMBERS, CLASS)
    model = load(
        save_pyfunc(
            mlflow,
            tmp_path / "m",
            lambda rows: pd.DataFrame(trained.predict_proba(rows), columns=trained.classes_),
            NUMBERS,
        )
    )
    assert model.score(LOGGED) == pytest.approx(trained.predict_proba(NUMBERS))
    assert model.classes == ["buy", "leave", "refund"]


def test_registry_addresses(mlflow):
    trained, runs = [small_lightgbm(), small_lightgbm(label=1 - LABEL)], []
    for model in trained:
        with mlflow.start_run(experiment_id="0") as run:
            mlflow.lightgbm.log_model(model, name="model", registered_model_name="risk", **NO_REQUIREMENTS)
            runs.append(run.info.run_id)
    mlflow.MlflowClient().set_registered_model_alias("risk", "champion", 1)
    addresses = {"models:/risk@champion": 0, "models:/risk/2": 1, f"runs:/{runs[0]}/model": 0}
    for address, version in addresses.items():
        model = load(address)
        assert model.score(LOGGED) == pytest.approx(trained[version].predict_proba(TRAIN)[:, 1])
        assert [model.name, model.files[0].location] == [address, address]
    with pytest.raises(SkewcheckError, match=r"Could not get the model models:/risk@champ from MLflow.*alias"):
        load("models:/risk@champ")

    offline = as_logged(TRAIN).with_row_index("id").with_columns(label=LABEL.to_numpy())
    impact = {"model": "models:/risk@champion", "label": "label"}
    result = skewcheck.check(offline.with_columns(country=pl.lit("us")).drop("label"), offline, key="id", impact=impact)
    assert next(feature for feature in result.features if feature.name == "country").impact.effect < 0


def test_an_unreachable_registry_is_named_without_its_password():
    """In a process of its own, where skewcheck is what imports MLflow."""
    code = """
import os
from tests.models.data import load
try:
    load("models:/risk@champion")
except Exception as error:
    print(error, os.environ["MLFLOW_DISABLE_TELEMETRY"])
"""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://user:dummy-word@127.0.0.1:{closed.getsockname()[1]}"
        settings = {
            "MLFLOW_TRACKING_URI": address,
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
            "MLFLOW_DISABLE_TELEMETRY": "",
        }
        ran = subprocess.run(
            [sys.executable, "-c", code], cwd=ROOT, env=os.environ | settings, capture_output=True, text=True
        )
    assert "http://127.0.0.1" in ran.stdout
    assert ran.stdout.endswith(" true\n")
    assert "dummy" not in ran.stdout + ran.stderr


@pytest.mark.server
@pytest.mark.parametrize("has_signature", [False, True])
def test_mlflows_server_scores_a_column_of_nulls_as_the_file_does(mlflow, tmp_path, monkeypatch, has_signature):
    import uvicorn
    from mlflow.pyfunc import scoring_server

    data = SPARSE[["unit price", "age"]].assign(other=LABEL.astype(bool) ^ (TRAIN.age > 0.8))
    signature = mlflow.models.infer_signature(data) if has_signature else None
    mlflow.lightgbm.save_model(small_lightgbm(data).booster_, tmp_path / "m", signature=signature, **NO_REQUIREMENTS)
    app = scoring_server.init(mlflow.pyfunc.load_model(tmp_path / "m"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=[[listening]])
        thread.start()
        try:
            url = f"http://127.0.0.1:{listening.getsockname()[1]}/invocations"
            served = load({"url": url, "inputs": list(data.columns), "batch_rows": 150})
            nulls = [pl.lit(None, kind).alias("age") for kind in (pl.Float64, pl.Int64, pl.Null)]
            # With a signature, MLflow itself hands LightGBM missing booleans as objects.
            nulls += [] if has_signature else [pl.lit(None, pl.Boolean).alias("other")]
            for null in [pl.lit(np.nan).alias("age"), *nulls]:
                rows = as_logged(data).with_columns(null)
                assert served.score(rows) == pytest.approx(load(tmp_path / "m").score(rows))
        finally:
            server.should_exit = True
            thread.join()
