"""Recording. Nothing here touches the catalog, the network or the compressor."""
