"""Write CommonGen as tables of prompts and references: `python commongen_table.py FOLDER`."""

import json
import sys
from pathlib import Path

from textenv.data.corpus import SPLITS
from textenv.data.prompts import load_rows

if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for split in SPLITS:
        with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as table:
            for row in load_rows("commongen", "prompt", split):
                prompt = "Describe a scene with these words: " + ", ".join(
                    forms[0].lower() for forms in row["keywords"]
                )
                print(json.dumps({"prompt": prompt, "references": row["references"]}), file=table)
