"""Why a function or a fit is not what it should be, said in the user's own names."""
