"""What any host of plugins needs: the executor and the test kit share it. Not public."""
