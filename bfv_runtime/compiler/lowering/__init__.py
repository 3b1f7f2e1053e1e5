"""The ways to turn one linear layer between two layouts into steps, under any scheme's slot geometry and costs."""
