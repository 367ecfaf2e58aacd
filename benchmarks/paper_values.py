"""The values that the plan-search paper reports."""

STATISTICS_BY_BASIS = {
    "final": ["12.8%", "6.8% to 19.3%", "16/2/0", "34/56/0", "0.00022"],
    "auxiliary": ["8.2%", "4.5% to 12.1%", "15/3/0", "31/57/2", "0.00033"],
}
"""The search against the standard PINN on U, and against the confirmed fixed plan on T."""
FINAL_SET_MEAN_ERRORS = {"standard": 0.1209, "search": 0.1054}
GUARD_STATISTICS = {"correlation": "0.959", "unguarded": "36/4/50", "guarded": "31/57/2"}

TABLE_6_ERRORS = {
    "blob-ring-a": (0.1734, 0.1459),
    "boundary-pair-dominant": (0.2186, 0.2008),
    "br-small-8": (0.1558, 0.1296),
    "corner-hotspot": (0.0939, 0.0854),
    "diagonal-ridge": (0.1326, 0.1251),
    "dominant-secondary-strip": (0.1254, 0.1234),
    "double-hotspot-asymmetric": (0.1007, 0.0986),
    "double-hotspot-dominant": (0.1737, 0.1564),
    "double-hotspot-offset": (0.0871, 0.0764),
    "double-hotspot-offset-b": (0.0930, 0.0874),
    "double-hotspot-offset-c": (0.0991, 0.0855),
    "double-hotspot-sharp": (0.0989, 0.0961),
    "double-hotspot-shifted": (0.0913, 0.0913),
    "double-hotspot-wide": (0.1144, 0.0960),
    "edge-strip": (0.0820, 0.0820),
    "modal-mix": (0.1497, 0.1295),
    "ring-hotspot": (0.1199, 0.1199),
    "thin-ring": (0.1469, 0.1415),
}
"""Mean errors on T of the confirmed fixed plan and of the guard's winner."""

METHOD_TABLES = {
    "poisson-suite": (
        "Table 7",
        {
            "search": 0.1151,
            "fixed": 0.1254,
            "standard": 0.1203,
            "rar-g": 0.1357,
            "rad-published": 0.1297,
            "fi-pinn": 0.1237,
            "importance": 0.2381,
            "r3-published": 0.4710,
            "router": 0.1360,
        },
    ),
    "transfer-convection-diffusion": (
        "Table 9",
        {
            "search": 0.5851,
            "fixed": 0.6343,
            "standard": 0.6343,
            "rar-g": 0.8481,
            "rad-published": 0.6617,
            "fi-pinn": 0.7556,
            "r3-published": 0.7165,
        },
    ),
    "transfer-burgers": (
        "Table 10",
        {
            "search": 0.1420,
            "fixed": 0.1606,
            "standard": 0.2195,
            "rar-g": 0.2644,
            "rad-published": 0.2479,
            "fi-pinn": 0.1881,
            "importance": 0.2477,
            "r3-published": 0.1502,
        },
    ),
    "cost-matched-control": ("Table 8", {"search": 0.1077, "fixed-search": 0.1250}),
}
"""Mean errors on T, by the name of the study's example file. `fixed` is the search's confirmed fixed plan."""
