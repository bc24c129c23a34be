"""What sentence-transformers' CrossEncoder makes of pairs of texts."""

import sentence_vectors  # noqa: F401  (it stands in for the packages that only training needs)


def answer(folders, pairs):
    from sentence_transformers import CrossEncoder

    return [
        CrossEncoder(folder, device="cpu", model_kwargs={"dtype": "float32"}).predict(pairs).tolist()
        for folder in folders
    ]
