"""The ready-made layers. Each `forward` that reads settings reports to the guards first."""
