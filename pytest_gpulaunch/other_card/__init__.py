"""`--gpu-as`: tests really run, on a GPU that stands in for smaller cards."""
