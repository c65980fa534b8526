"""The HTTP door. Its routes are the public interface; every module here is private."""
