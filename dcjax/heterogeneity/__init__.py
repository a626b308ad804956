"""Wrappers that give any likelihood random effects, random parameters, classes or fixed effects."""
