"""Running a study on Dask. Nothing outside this package schedules work."""
