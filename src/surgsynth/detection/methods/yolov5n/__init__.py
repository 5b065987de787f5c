"""YOLOv5n v6.0, trained from scratch as in Table S.2 of Torkamani-Azar et al."""
