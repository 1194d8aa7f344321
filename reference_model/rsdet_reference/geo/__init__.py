"""Places, vector layers and regions on the map."""
