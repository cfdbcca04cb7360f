"""One model reply, and what it sets off."""
