"""The kernels that accumulate residuals into statistics, which are low on a healthy robot."""
