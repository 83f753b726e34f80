"""How a trained model answers. Test rows, batches and streams all go through `exchange`."""
