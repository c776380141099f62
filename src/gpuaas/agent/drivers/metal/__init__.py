"""The whole machine, through a Unix account that exists for as long as its allocation."""
