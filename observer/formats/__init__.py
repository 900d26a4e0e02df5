"""Other people's formats: writing our evidence in them, and judging anyone's."""
