"""The model of the gPerfIsol paper: GraphSAGE on the data centre, trained on LP labels."""
