import ast
from collections import Counter

from conftest import ROOT


def test_no_two_classes_share_a_name():
    folders = ("agents", "experiments", "fusion", "protocol", "src/colonnade/cli", "src/colonnade/estimators")
    trees = (ast.parse(path.read_text()) for folder in folders for path in (ROOT / folder).rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
