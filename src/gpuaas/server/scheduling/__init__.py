"""The one calendar: who is promised which slots, who is on them now, and where new work fits."""
