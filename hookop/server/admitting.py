"""`POST /admission/mutate` and `/admission/validate`."""

from fastapi import APIRouter

router = APIRouter()
