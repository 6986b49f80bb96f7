"""`opdoctor cluster`: the nodes of one launch, which meet over a TCPStore."""
