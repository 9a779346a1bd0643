"""What `warpwright bench` measures, and how it shows the results."""
