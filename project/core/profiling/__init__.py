"""Throwaway runs that measure or prove something: `bench`, `tune` and `check`."""
