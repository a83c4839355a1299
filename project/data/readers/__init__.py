"""From files as people save them to arrays. The data modules one folder up use them."""
