"""History experiments: what a consumer and a witness notice of a broker that cheats."""
