"""Functions that read a day of rows from places that skewcheck has no reader for."""


def from_bigquery(day):
    from google.cloud import bigquery

    settings = bigquery.QueryJobConfig(query_parameters=[bigquery.ScalarQueryParameter("day", "DATE", day)])
    return bigquery.Client().query("select * from ml.feature_log where date(ts) = @day", settings).to_arrow()


def from_snowflake(day):
    import snowflake.connector

    with snowflake.connector.connect(connection_name="ml") as connection:
        cursor = connection.cursor().execute("select * from feature_log where ts::date = %s", (day,))
        return cursor.fetch_arrow_all(force_return_table=True)


def from_tfrecords(day):
    import tensorflow as tf

    def cell(feature):
        values = list(getattr(feature, kind).value) if (kind := feature.WhichOneof("kind")) else []
        values = [value.decode() if isinstance(value, bytes) else value for value in values]
        return values[0] if values else None  # return `values` for a feature that is a list

    records = tf.data.TFRecordDataset(tf.io.gfile.glob(f"examples/{day}/*.tfrecord")).as_numpy_iterator()
    examples = (tf.train.Example.FromString(record).features.feature for record in records)
    return [{name: cell(feature) for name, feature in example.items()} for example in examples]
