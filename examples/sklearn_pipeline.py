"""From a scikit-learn pipeline on a data frame to an encrypted prediction. The data is UCI's Wine set."""

from sklearn import compose, datasets, linear_model, pipeline
from sklearn import preprocessing as prep

import fewbits as fb

wines, grapes = datasets.load_wine(return_X_y=True, as_frame=True)
wines["shade"] = wines.pop("hue").gt(1).map({True: "yellowish", False: "reddish"})
columns = compose.make_column_transformer((prep.OneHotEncoder(), ["shade"]), remainder=prep.StandardScaler())
model = pipeline.make_pipeline(columns, linear_model.LogisticRegression()).fit(wines, grapes)
client = fb.Client((plan := fb.compile(net := fb.from_sklearn(model, wines))).client_spec)
print(client.decrypt(fb.Server(plan, client.evaluation_keys()).run(client.encrypt(net.quantize(wines)))).argmax(1))
