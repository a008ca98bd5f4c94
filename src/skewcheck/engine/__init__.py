"""DuckDB and Spark behind one interface: hold relations, run SQL, return small frames."""
