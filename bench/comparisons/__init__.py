"""Each module here is a comparison, found by its name. Its docstring is its table's title, and it defines

def compare(dataset: Dataset, rounds: int) -> Cells

or, if it makes its own documents, this, which gives each column of the table by its heading:

def compare_own(scale: float, rounds: int) -> dict[str, Cells]
"""
