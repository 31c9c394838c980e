from plumbfit.cli import launch

launch()
