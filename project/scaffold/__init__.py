"""`new`: a project of the user's own, under another name and with only the recipes that it keeps."""
