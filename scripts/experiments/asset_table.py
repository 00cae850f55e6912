"""Print ASSET's training sources as a table of prompts and references: `python asset_table.py > asset.jsonl`."""

import json

from textenv.data import load_pairs
from textenv.data.corpus import references_by_source

if __name__ == "__main__":
    for source, references in references_by_source(load_pairs("asset").train).items():
        print(json.dumps({"prompt": f"Rewrite in simpler words: {source}", "references": references}))
