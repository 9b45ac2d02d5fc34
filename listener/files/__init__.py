"""Import and export: reading saved files of any form, and the export format."""
