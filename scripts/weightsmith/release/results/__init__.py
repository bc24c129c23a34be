"""The folders in results/ and handoff/, and the records in them."""
