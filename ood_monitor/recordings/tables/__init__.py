"""Readers for Parquet files and delimited text, such as PlotJuggler and spreadsheet exports."""
