"""RT-DETR, and ORSSO-DETR as six switches on its encoder."""
